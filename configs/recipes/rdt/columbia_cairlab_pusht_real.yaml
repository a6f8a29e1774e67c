description: Columbia Push-T, on a UR5 that moves in a plane.
control_hz: 10
widths: {observation/robot_state: 2}
state:
  - {key: observation/robot_state, place: right_position, kind: absolute}
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image, right_wrist: wrist_image}
instruction: observation/natural_language_instruction
