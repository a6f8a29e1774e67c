description: CMU Pick-up and Insert, on a Franka.
control_hz: 20
widths: {observation/state: 20}
state:
  - {key: observation/state, columns: 0:7, place: right_arm_joints, kind: absolute}
  - {key: observation/state, columns: 7, place: right_gripper, kind: gripper}
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image, right_wrist: wrist_image}
instruction: language_instruction
