description: Freiburg Franka Play.
control_hz: 15
widths: {observation/robot_obs: 15}
state:
  - {key: observation/robot_obs, columns: 7:14, place: right_arm_joints, kind: absolute}
  - {key: observation/robot_obs, columns: 6, scale: 12.3843, place: right_gripper, kind: gripper}
  - {key: observation/robot_obs, columns: 0:3, place: right_position, kind: absolute}
  - key: observation/robot_obs
    columns: 3:6
    rotation: {from: euler_xyz, to: 6d}
    place: right_rotation_6d
    kind: absolute
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: rgb_static, right_wrist: rgb_gripper}
instruction: observation/natural_language_instruction
