description: CLVR Jaco Play, on a Jaco 2.
control_hz: 10
widths:
  observation/joint_pos: 8
  observation/end_effector_cartesian_pos: 7
  observation/end_effector_cartesian_velocity: 6
state:
  - {key: observation/joint_pos, columns: 0:6, place: right_arm_joints, kind: absolute}
  - {key: observation/joint_pos, columns: 6:8, place: right_gripper, kind: gripper}
  - {key: observation/end_effector_cartesian_pos, columns: 0:3, place: right_position, kind: absolute}
  - key: observation/end_effector_cartesian_pos
    columns: 3:7
    rotation: {from: quat_xyzw, to: 6d}
    place: right_rotation_6d
    kind: absolute
  - {key: observation/end_effector_cartesian_velocity, columns: 0:3, place: right_linear_velocity, kind: velocity}
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image, right_wrist: image_wrist}
instruction: observation/natural_language_instruction
