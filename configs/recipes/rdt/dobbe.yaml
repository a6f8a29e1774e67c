description: Dobb·E, a hand-held gripper in homes.
control_hz: 30
widths: {observation/gripper: 1, observation/xyz: 3, observation/quat: 4}
state:
  - {key: observation/gripper, place: right_gripper, kind: gripper}
  - {key: observation/xyz, clip: [-10, 10], place: right_position, kind: absolute}
  - {key: observation/quat, rotation: {from: quat_xyzw, to: 6d}, place: right_rotation_6d, kind: absolute}
action: {from: state, shift: 1, pad: edge}
cameras: {right_wrist: wrist_image}
instruction: language_instruction
