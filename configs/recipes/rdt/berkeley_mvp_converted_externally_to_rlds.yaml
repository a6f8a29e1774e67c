description: Berkeley MVP, on an xArm.
control_hz: 5
widths: {observation/joint_pos: 7, observation/gripper: 1, observation/pose: 7}
state:
  - {key: observation/joint_pos, place: right_arm_joints, kind: absolute}
  - {key: observation/gripper, scale: -1, offset: 1, place: right_gripper, kind: gripper}
  - {key: observation/pose, columns: 0:3, place: right_position, kind: absolute}
  - key: observation/pose
    columns: 3:7
    rotation: {from: quat_xyzw, to: 6d}
    place: right_rotation_6d
    kind: absolute
action: {from: state, shift: 1, pad: edge}
cameras: {right_wrist: hand_image}
instruction: language_instruction
