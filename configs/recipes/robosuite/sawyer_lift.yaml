description: SawyerLift demonstrations of robosuite 0.1.
control_hz: 100  # Nominal: most steps last 10 or 12 ms.
widths: {states: 34, joint_velocities: 7, gripper_actuations: 1}
state:
  # Column 0 is the time, and column 2 the head.
  - {key: states, columns: [1, 3:9], place: right_arm_joints, kind: absolute}
  - {key: states, columns: 9:11, place: right_gripper, kind: gripper}
  - {key: states, columns: [18, 20:26], place: right_arm_joint_velocities, kind: velocity}
action:
  - {key: joint_velocities, place: right_arm_joint_velocities, kind: velocity}
  - {key: gripper_actuations, place: right_gripper, kind: gripper}
instruction: {text: Lift the cube.}
