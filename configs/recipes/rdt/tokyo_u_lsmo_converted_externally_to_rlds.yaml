description: Tokyo LSMO, on a Cobotta.
control_hz: 10
widths: {observation/state: 13}
state:
  - {key: observation/state, columns: 6:12, place: right_arm_joints, kind: absolute}
  - {key: observation/state, columns: 12, scale: -1, offset: 1, place: right_gripper, kind: gripper}
  - {key: observation/state, columns: 0:3, place: right_position, kind: absolute}
  - key: observation/state
    columns: 3:6
    rotation: {from: euler_xyz, to: 6d}
    place: right_rotation_6d
    kind: absolute
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image}
instruction: language_instruction
