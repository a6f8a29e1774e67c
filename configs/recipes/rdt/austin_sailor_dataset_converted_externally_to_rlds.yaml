description: Austin SAILOR, on a Franka.
control_hz: 20
widths: {observation/state: 8, observation/state_joint: 7}
state:
  - {key: observation/state_joint, place: right_arm_joints, kind: absolute}
  - {key: observation/state, columns: 7, scale: 12.85, place: right_gripper, kind: gripper}
  - {key: observation/state, columns: 0:3, place: right_position, kind: absolute}
  - key: observation/state
    columns: 3:7
    rotation: {from: quat_xyzw, to: 6d}
    place: right_rotation_6d
    kind: absolute
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image, right_wrist: wrist_image}
instruction: language_instruction
