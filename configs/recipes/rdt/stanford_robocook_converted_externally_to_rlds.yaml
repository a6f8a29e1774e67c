description: Stanford RoboCook, on a Franka.
control_hz: 5
widths: {observation/state: 7}
state:
  - {key: observation/state, columns: 6, scale: 13.03, place: right_gripper, kind: gripper}
  - {key: observation/state, columns: 0:3, place: right_position, kind: absolute}
  - key: observation/state
    columns: 3:6
    rotation: {from: euler_xyz, to: 6d}
    place: right_rotation_6d
    kind: absolute
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image_2}
instruction: language_instruction
