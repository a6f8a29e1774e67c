description: The TOTO benchmark, on a Franka.
control_hz: 30
widths: {observation/state: 7}
state:
  - {key: observation/state, place: right_arm_joints, kind: absolute}
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image}
instruction: observation/natural_language_instruction
