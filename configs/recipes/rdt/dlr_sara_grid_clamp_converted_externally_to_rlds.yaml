description: DLR SARA, placing a grid clamp.
control_hz: 10
widths: {observation/state: 12}
state:
  - {key: observation/state, columns: 0:3, place: right_position, kind: absolute}
  - key: observation/state
    columns: 3:6
    rotation: {from: euler_zxy, to: 6d}
    place: right_rotation_6d
    kind: absolute
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image}
instruction: language_instruction
