description: UTokyo xArm Pick and Place.
control_hz: 10
widths: {observation/joint_state: 14, observation/end_effector_pose: 6}
state:
  - {key: observation/joint_state, columns: 0:7, place: right_arm_joints, kind: absolute}
  - {key: observation/end_effector_pose, columns: 0:3, place: right_position, kind: absolute}
  - key: observation/end_effector_pose
    columns: 3:6
    rotation: {from: euler_ZYX, to: 6d}
    place: right_rotation_6d
    kind: absolute
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image, right_wrist: hand_image}
instruction: language_instruction
