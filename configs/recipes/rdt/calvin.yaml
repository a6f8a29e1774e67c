description: CALVIN, on a simulated Franka, as RDT's step records.
control_hz: 30
widths: {robot_obs: 15}
state:
  - {key: robot_obs, columns: 7:14, place: right_arm_joints, kind: absolute}
  - {key: robot_obs, columns: 14, scale: 0.5, offset: 0.5, place: right_gripper, kind: gripper}
  - {key: robot_obs, columns: 0:3, place: right_position, kind: absolute}
  - {key: robot_obs, columns: 3:6, rotation: {from: euler_xyz, to: 6d}, place: right_rotation_6d, kind: absolute}
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: rgb_static, right_wrist: rgb_gripper}
instruction: instruction
