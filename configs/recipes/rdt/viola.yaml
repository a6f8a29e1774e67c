description: Austin VIOLA, on a Franka.
control_hz: 20
widths: {observation/joint_states: 7, observation/gripper_states: 1, observation/ee_states: 16}
state:
  - {key: observation/joint_states, place: right_arm_joints, kind: absolute}
  - {key: observation/gripper_states, scale: 12.905, place: right_gripper, kind: gripper}
  # The pose is a 4×4 matrix in column order, so its first two columns are the 6-D rotation.
  - {key: observation/ee_states, columns: 12:15, place: right_position, kind: absolute}
  - {key: observation/ee_states, columns: [0:3, 4:7], place: right_rotation_6d, kind: absolute}
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: agentview_rgb, right_wrist: eye_in_hand_rgb}
instruction: observation/natural_language_instruction
