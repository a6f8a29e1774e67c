description: InternVLA-M1's simulated Franka with a Robotiq gripper, in LeRobot format.
widths:
  state.joints: 7
  state.gripper_width: 6
  state.eef_position: 3
  state.eef_quaternion: 4
  action.joints: 7
  action.gripper_width: 6
  action.eef_position: 3
  action.eef_quaternion: 4
state:
  # `gripper_width` holds the angles of the fingers' joints; the first is 0 open and π/4 closed.
  - {key: state.joints, place: right_arm_joints, kind: absolute}
  - {key: state.gripper_width, columns: 0, scale: -1/0.7853, offset: 1, place: right_gripper, kind: gripper}
  - {key: state.eef_position, place: right_position, kind: absolute}
  - {key: state.eef_quaternion, rotation: {from: quat_wxyz, to: 6d}, place: right_rotation_6d, kind: absolute}
action:
  - {key: action.joints, place: right_arm_joints, kind: absolute}
  - {key: action.gripper_width, columns: 0, scale: -1/0.7853, offset: 1, place: right_gripper, kind: gripper}
  - {key: action.eef_position, place: right_position, kind: absolute}
  - {key: action.eef_quaternion, rotation: {from: quat_wxyz, to: 6d}, place: right_rotation_6d, kind: absolute}
cameras: {right_wrist: ego_view}
