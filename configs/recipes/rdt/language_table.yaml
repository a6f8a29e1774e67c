description: Language Table, on an xArm that moves in a plane.
control_hz: 10
widths: {observation/effector_translation: 2}
state:
  - {key: observation/effector_translation, place: right_position, kind: absolute}
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: rgb}
instruction: observation/instruction
