description: Austin MUTEX, on a Franka.
control_hz: 20
widths: {observation/state: 24}
state:
  - {key: observation/state, columns: 0:7, place: right_arm_joints, kind: absolute}
  - {key: observation/state, columns: 7, scale: 13.21, place: right_gripper, kind: gripper}
  # The pose is a 4×4 matrix in column order, so its first two columns are the 6-D rotation.
  - {key: observation/state, columns: 20:23, place: right_position, kind: absolute}
  - {key: observation/state, columns: [8:11, 12:15], place: right_rotation_6d, kind: absolute}
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image, right_wrist: wrist_image}
instruction: language_instruction
channel_order: bgr
