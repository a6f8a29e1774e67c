description: Berkeley RPT, on a Franka.
control_hz: 30
widths: {observation/joint_pos: 7, observation/gripper: 1}
state:
  - {key: observation/joint_pos, place: right_arm_joints, kind: absolute}
  - {key: observation/gripper, scale: -1, offset: 1, place: right_gripper, kind: gripper}
action: {from: state, shift: 1, pad: edge}
cameras: {right_wrist: hand_image}
instruction: language_instruction
