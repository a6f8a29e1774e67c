description: DROID, on a Franka.
control_hz: 15
widths:
  observation/joint_position: 7
  observation/gripper_position: 1
  observation/cartesian_position: 6
state:
  - {key: observation/joint_position, place: right_arm_joints, kind: absolute}
  - {key: observation/gripper_position, scale: -1, offset: 1, place: right_gripper, kind: gripper}
  - {key: observation/cartesian_position, columns: 0:3, place: right_position, kind: absolute}
  - key: observation/cartesian_position
    columns: 3:6
    rotation: {from: euler_xyz, to: 6d}
    place: right_rotation_6d
    kind: absolute
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: exterior_image_1_left, right_wrist: wrist_image_left}
instruction: language_instruction
