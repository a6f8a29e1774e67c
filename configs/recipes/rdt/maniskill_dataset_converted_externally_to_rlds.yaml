description: ManiSkill2, on a simulated Franka.
control_hz: 20
widths: {observation/state: 18}
state:
  - {key: observation/state, columns: 0:7, place: right_arm_joints, kind: absolute}
  - {key: observation/state, columns: 7:9, scale: 25, place: right_gripper, kind: gripper}
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image, right_wrist: wrist_image}
instruction: language_instruction
