description: Mobile ALOHA, as RDT's step records.
control_hz: 50
widths: {qpos: 14, qvel: 14, base_action: 2}
state:
  - {key: qpos, columns: 0:6, place: left_arm_joints, kind: absolute}
  - {key: qpos, columns: 6, place: left_gripper, kind: gripper}
  - {key: qpos, columns: 7:13, place: right_arm_joints, kind: absolute}
  - {key: qpos, columns: 13, place: right_gripper, kind: gripper}
  - {key: qvel, columns: 0:6, place: left_arm_joint_velocities, kind: velocity}
  - {key: qvel, columns: 7:13, place: right_arm_joint_velocities, kind: velocity}
  # The base is not measured, so its last command stands in.
  - {key: base_action, columns: 0, shift: -1, pad: zero, place: "base_linear_velocity[1]", kind: velocity}
  - {key: base_action, columns: 1, shift: -1, pad: zero, place: base_angular_velocity, kind: velocity}
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: cam_high, right_wrist: cam_right_wrist, left_wrist: cam_left_wrist}
instruction: instruction
channel_order: bgr  # RDT's converter takes the recorder's swapped JPEGs for true colour.
