description: BridgeData V2 as its makers publish it in RLDS, on a WidowX.
control_hz: 5
widths: {observation/state: 7, action: 7}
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
  - {key: action, columns: 0:3, scale: 5, place: right_linear_velocity, kind: velocity}
  - {key: action, columns: 3:6, scale: 5, place: right_angular_velocity, kind: velocity}
  - {key: action, columns: 6, place: right_gripper, kind: gripper}
cameras: {exterior: image_0}
instruction: language_instruction
