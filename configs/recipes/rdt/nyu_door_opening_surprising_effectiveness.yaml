description: NYU VINN door opening.
control_hz: 3
widths: {action/world_vector: 3, action/rotation_delta: 3, action/gripper_closedness_action: 1}
state:
  # No state is recorded, so the last command stands in.
  - {key: action/world_vector, scale: 3, shift: -1, pad: zero, place: right_linear_velocity, kind: velocity}
  - {key: action/rotation_delta, scale: 3, shift: -1, pad: zero, place: right_angular_velocity, kind: velocity}
  - key: action/gripper_closedness_action
    scale: -1
    offset: 1
    shift: -1
    pad: zero
    place: right_gripper
    kind: gripper
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image}
instruction: observation/natural_language_instruction
