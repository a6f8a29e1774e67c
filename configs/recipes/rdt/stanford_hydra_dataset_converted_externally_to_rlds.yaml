description: Stanford HYDRA, on a Franka.
control_hz: 10
widths: {observation/state: 27}
state:
  - {key: observation/state, columns: 10:17, place: right_arm_joints, kind: absolute}
  - {key: observation/state, columns: 24:27, scale: [12.324, 1, 1], place: right_gripper, kind: gripper}
  - {key: observation/state, columns: 17:24, place: right_arm_joint_velocities, kind: velocity}
  - {key: observation/state, columns: 0:3, place: right_position, kind: absolute}
  - key: observation/state
    columns: 7:10
    rotation: {from: euler_xyz, to: 6d}
    place: right_rotation_6d
    kind: absolute
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image, right_wrist: wrist_image}
instruction: language_instruction
channel_order: bgr
