description: Open X-Embodiment's cut of BridgeData, on a WidowX.
control_hz: 5
widths:
  observation/state: 7
  action/world_vector: 3
  action/rotation_delta: 3
  action/open_gripper: 1
state:
  - {key: observation/state, columns: 0:3, place: right_position, kind: absolute}
  - key: observation/state
    columns: 3:6
    rotation: {from: euler_xyz, to: 6d}
    place: right_rotation_6d
    kind: absolute
  - {key: observation/state, columns: 6, place: right_gripper, kind: gripper}
action:
  # The commands are displacements for one step; five steps a second make them velocities.
  - {key: action/world_vector, scale: 5, place: right_linear_velocity, kind: velocity}
  - {key: action/rotation_delta, scale: 5, place: right_angular_velocity, kind: velocity}
  - {key: action/open_gripper, place: right_gripper, kind: gripper}
cameras: {exterior: image}
instruction: observation/natural_language_instruction
