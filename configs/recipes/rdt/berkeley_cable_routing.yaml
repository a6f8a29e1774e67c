description: Berkeley Cable Routing, on a Franka.
control_hz: 10
widths: {observation/robot_state: 7}
state:
  - {key: observation/robot_state, columns: 0:3, place: right_position, kind: absolute}
  - key: observation/robot_state
    columns: 3:7
    rotation: {from: quat_xyzw, to: 6d}
    place: right_rotation_6d
    kind: absolute
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image, right_wrist: wrist45_image}
instruction: observation/natural_language_instruction
