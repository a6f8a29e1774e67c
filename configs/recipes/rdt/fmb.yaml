description: The Functional Manipulation Benchmark, on a Franka.
control_hz: 10
widths:
  observation/joint_pos: 7
  observation/joint_vel: 7
  observation/state_gripper_pose: 1
  observation/eef_pose: 7
  observation/eef_vel: 6
state:
  - {key: observation/joint_pos, place: right_arm_joints, kind: absolute}
  - {key: observation/state_gripper_pose, scale: -1, offset: 1, place: right_gripper, kind: gripper}
  - {key: observation/joint_vel, place: right_arm_joint_velocities, kind: velocity}
  - {key: observation/eef_pose, columns: 0:3, place: right_position, kind: absolute}
  - key: observation/eef_pose
    columns: 3:7
    rotation: {from: quat_xyzw, to: 6d}
    place: right_rotation_6d
    kind: absolute
  - {key: observation/eef_vel, columns: 0:3, place: right_linear_velocity, kind: velocity}
  - {key: observation/eef_vel, columns: 3:6, place: right_angular_velocity, kind: velocity}
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image_side_1, right_wrist: image_wrist_1}
instruction: language_instruction
channel_order: bgr
