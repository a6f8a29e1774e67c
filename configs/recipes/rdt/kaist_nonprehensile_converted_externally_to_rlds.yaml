description: KAIST Nonprehensile Objects, on a Franka.
control_hz: 10
widths: {observation/state: 21}
state:
  - {key: observation/state, columns: [0, 2, 4, 6, 8, 10, 12], place: right_arm_joints, kind: absolute}
  - {key: observation/state, columns: [1, 3, 5, 7, 9, 11, 13], place: right_arm_joint_velocities, kind: velocity}
  - {key: observation/state, columns: 14:17, place: right_position, kind: absolute}
  - key: observation/state
    columns: 17:21
    rotation: {from: quat_xyzw, to: 6d}
    place: right_rotation_6d
    kind: absolute
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image}
instruction: language_instruction
