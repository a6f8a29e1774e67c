description: CMU PlayFusion, on a Franka.
control_hz: 5
widths: {observation/state: 8}
state:
  - {key: observation/state, columns: 0:7, place: right_arm_joints, kind: absolute}
  - {key: observation/state, columns: 7, scale: 11.765, place: right_gripper, kind: gripper}
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image}
instruction: language_instruction
