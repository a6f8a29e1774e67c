description: Stanford Kuka Multimodal, peg insertion.
control_hz: 20
widths:
  observation/joint_pos: 7
  observation/joint_vel: 7
  observation/ee_position: 3
  observation/ee_orientation: 4
  observation/ee_vel: 3
  observation/ee_orientation_vel: 3
state:
  # There is no gripper: the last column of observation/state repeats an angular velocity.
  - {key: observation/joint_pos, place: right_arm_joints, kind: absolute}
  - {key: observation/joint_vel, place: right_arm_joint_velocities, kind: velocity}
  - {key: observation/ee_position, place: right_position, kind: absolute}
  - {key: observation/ee_orientation, rotation: {from: quat_xyzw, to: 6d}, place: right_rotation_6d, kind: absolute}
  - {key: observation/ee_vel, place: right_linear_velocity, kind: velocity}
  - {key: observation/ee_orientation_vel, place: right_angular_velocity, kind: velocity}
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image}
instruction: language_instruction
