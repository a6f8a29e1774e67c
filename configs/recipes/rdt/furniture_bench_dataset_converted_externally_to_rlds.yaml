description: FurnitureBench, on a Franka.
control_hz: 10
widths: {observation/state: 35}
state:
  - {key: observation/state, columns: 13:20, place: right_arm_joints, kind: absolute}
  - {key: observation/state, columns: 34, scale: 12.507, place: right_gripper, kind: gripper}
  - {key: observation/state, columns: 20:27, place: right_arm_joint_velocities, kind: velocity}
  - {key: observation/state, columns: 0:3, place: right_position, kind: absolute}
  - key: observation/state
    columns: 3:7
    rotation: {from: quat_xyzw, to: 6d}
    place: right_rotation_6d
    kind: absolute
  - {key: observation/state, columns: 7:10, place: right_linear_velocity, kind: velocity}
  - {key: observation/state, columns: 10:13, place: right_angular_velocity, kind: velocity}
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image, right_wrist: wrist_image}
instruction: language_instruction
