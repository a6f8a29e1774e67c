description: AgileX Cobot Magic in HDF5, as RDT fine-tunes on it.
control_hz: 25
widths: {observations/qpos: 14, action: 14}
state:
  - {key: observations/qpos, columns: 0:6, place: left_arm_joints, kind: absolute}
  - {key: observations/qpos, columns: 6, scale: 1/4.7908, place: left_gripper, kind: gripper}
  - {key: observations/qpos, columns: 7:13, place: right_arm_joints, kind: absolute}
  - {key: observations/qpos, columns: 13, scale: 1/4.7888, place: right_gripper, kind: gripper}
action:
  - {key: action, columns: 0:6, place: left_arm_joints, kind: absolute}
  - {key: action, columns: 6, scale: 1/11.8997, place: left_gripper, kind: gripper}
  - {key: action, columns: 7:13, place: right_arm_joints, kind: absolute}
  - {key: action, columns: 13, scale: 1/13.9231, place: right_gripper, kind: gripper}
cameras: {exterior: cam_high, right_wrist: cam_right_wrist, left_wrist: cam_left_wrist}
trim_still_start: {key: observations/qpos, tolerance: 0.01}
min_steps: 128
