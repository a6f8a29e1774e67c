description: RH20T, as RDT's step records; the six-jointed arms, where the gripper is recorded.
control_hz: 10
widths: {joint: 6, gripper: 3, tcp_base: 7}
state:
  - {key: joint, place: right_arm_joints, kind: absolute}
  - {key: gripper, columns: 0, scale: 1/110, place: right_gripper, kind: gripper}
  - {key: tcp_base, columns: 0:3, place: right_position, kind: absolute}
  - {key: tcp_base, columns: 3:7, rotation: {from: quat_wxyz, to: 6d}, place: right_rotation_6d, kind: absolute}
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image}
instruction: instruction
keep_if:
  - {key: joint, width: 6}
  - {key: gripper, width: 3}
  - {key: tcp_base, width: 7}
min_steps: 2
