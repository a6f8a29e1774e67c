description: UTokyo PR2, opening a fridge.
control_hz: 10
widths: {observation/state: 7}
state:
  - {key: observation/state, columns: 0:3, scale: 0.001, place: right_position, kind: absolute}
  - key: observation/state
    columns: 3:6
    rotation: {from: euler_xyz, to: 6d}
    place: right_rotation_6d
    kind: absolute
  - {key: observation/state, columns: 6, scale: 0.01154, place: right_gripper, kind: gripper}
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image}
instruction: language_instruction
