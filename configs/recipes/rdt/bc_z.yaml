description: BC-Z; the successful episodes.
control_hz: 10
widths:
  observation/present/xyz: 3
  observation/present/axis_angle: 3
  observation/present/sensed_close: 1
state:
  - {key: observation/present/xyz, place: right_position, kind: absolute}
  - key: observation/present/axis_angle
    rotation: {from: axis_angle, to: 6d}
    place: right_rotation_6d
    kind: absolute
  - {key: observation/present/sensed_close, scale: -1, offset: 1, place: right_gripper, kind: gripper}
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image}
instruction: observation/natural_language_instruction
keep_if: {key: observation/episode_success, at: first, above: 0.5}
