description: RT-1, on a mobile manipulator.
control_hz: 3
widths:
  observation/base_pose_tool_reached: 7
  observation/gripper_closed: 1
  action/base_displacement_vector: 2
  action/base_displacement_vertical_rotation: 1
state:
  - {key: observation/base_pose_tool_reached, columns: 0:3, place: right_position, kind: absolute}
  - key: observation/base_pose_tool_reached
    columns: 3:7
    rotation: {from: quat_xyzw, to: 6d}
    place: right_rotation_6d
    kind: absolute
  - {key: observation/gripper_closed, scale: -1, offset: 1, place: right_gripper, kind: gripper}
  # The base is not measured, so its last command stands in.
  - key: action/base_displacement_vector
    scale: 3
    shift: -1
    pad: zero
    place: base_linear_velocity
    kind: velocity
  - key: action/base_displacement_vertical_rotation
    scale: 3
    shift: -1
    pad: zero
    place: base_angular_velocity
    kind: velocity
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image}
instruction: observation/natural_language_instruction
