description: Berkeley Fanuc Manipulation.
control_hz: 10
widths: {observation/state: 13, observation/end_effector_state: 7}
state:
  - {key: observation/state, columns: 0:6, place: right_arm_joints, kind: absolute}
  - {key: observation/state, columns: 6, scale: -1, offset: 1, place: right_gripper, kind: gripper}
  - {key: observation/end_effector_state, columns: 0:3, place: right_position, kind: absolute}
  - key: observation/end_effector_state
    columns: 3:7
    rotation: {from: quat_xyzw, to: 6d}
    place: right_rotation_6d
    kind: absolute
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image, right_wrist: wrist_image}
instruction: language_instruction
channel_order: bgr
