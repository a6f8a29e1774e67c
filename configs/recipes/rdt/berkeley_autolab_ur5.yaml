description: Berkeley Autolab UR5.
control_hz: 5
widths: {observation/robot_state: 15}
state:
  - {key: observation/robot_state, columns: 0:6, place: right_arm_joints, kind: absolute}
  - {key: observation/robot_state, columns: 13, scale: -1, offset: 1, place: right_gripper, kind: gripper}
  - {key: observation/robot_state, columns: 6:9, place: right_position, kind: absolute}
  - key: observation/robot_state
    columns: 9:13
    rotation: {from: quat_xyzw, to: 6d}
    place: right_rotation_6d
    kind: absolute
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image, right_wrist: {name: hand_image, channel_order: bgr}}
instruction: observation/natural_language_instruction
