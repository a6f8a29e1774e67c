description: UCSD Pick and Place, on an xArm; the successful episodes.
control_hz: 3
widths: {observation/state: 7}
state:
  # Millimetres and degrees were divided by 100.
  - {key: observation/state, columns: 0:3, scale: 0.1, place: right_position, kind: absolute}
  - key: observation/state
    columns: 3:6
    scale: 1.7453292519943295
    rotation: {from: euler_xyz, to: 6d}
    place: right_rotation_6d
    kind: absolute
  - {key: observation/state, columns: 6, scale: 1/6.03, place: right_gripper, kind: gripper}
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image}
instruction: language_instruction
keep_if: episode_metadata/success
