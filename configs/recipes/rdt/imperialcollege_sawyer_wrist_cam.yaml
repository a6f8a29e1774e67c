description: Imperial Wrist Cam, on a Sawyer.
control_hz: 10
widths: {action: 8}
state:
  # No pose is recorded, so the last command stands in. Its angles are about z, y and x.
  - {key: action, columns: 0:3, scale: 10, shift: -1, pad: zero, place: right_linear_velocity, kind: velocity}
  - key: action
    columns: [5, 4, 3]
    scale: 10
    shift: -1
    pad: zero
    place: right_angular_velocity
    kind: velocity
  - {key: action, columns: 6, scale: -1, offset: 1, shift: -1, pad: zero, place: right_gripper, kind: gripper}
action: {from: state, shift: 1, pad: edge}
cameras: {right_wrist: wrist_image}
instruction: language_instruction
