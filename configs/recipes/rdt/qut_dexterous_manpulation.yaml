description: QUT Dexterous Manipulation, on a Franka.
control_hz: 30
widths: {observation/state: 23}
state:
  - {key: observation/state, columns: 7:14, place: right_arm_joints, kind: absolute}
  - {key: observation/state, columns: 14:16, scale: 24.707, place: right_gripper, kind: gripper}
  - {key: observation/state, columns: 16:23, place: right_arm_joint_velocities, kind: velocity}
  - {key: observation/state, columns: 0:3, place: right_position, kind: absolute}
  - key: observation/state
    columns: 3:7
    rotation: {from: quat_xyzw, to: 6d}
    place: right_rotation_6d
    kind: absolute
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image, right_wrist: wrist_image}
instruction: language_instruction
