description: UTokyo xArm Bimanual; the episodes that unfold a towel.
control_hz: 10
widths: {observation/action_l: 7, observation/action_r: 7}
state:
  # Only the commands include the grippers, so they stand in for the state.
  - {key: observation/action_l, columns: 0:3, place: left_position, kind: absolute}
  - key: observation/action_l
    columns: 3:6
    rotation: {from: euler_ZYX, to: 6d}
    place: left_rotation_6d
    kind: absolute
  - {key: observation/action_l, columns: 6, scale: -1, offset: 1, place: left_gripper, kind: gripper}
  - {key: observation/action_r, columns: 0:3, place: right_position, kind: absolute}
  - key: observation/action_r
    columns: 3:6
    rotation: {from: euler_ZYX, to: 6d}
    place: right_rotation_6d
    kind: absolute
  - {key: observation/action_r, columns: 6, scale: -1, offset: 1, place: right_gripper, kind: gripper}
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image}
instruction: language_instruction
keep_if: {key: language_instruction, at: first, equals: Unfold a wrinkled towel.}
