description: UCSD Kitchen, on an xArm.
control_hz: 2
widths: {observation/state: 21}
state:
  - {key: observation/state, columns: 0:7, place: right_arm_joints, kind: absolute}
  - {key: observation/state, columns: 7:14, place: right_arm_joint_velocities, kind: velocity}
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: image}
instruction: language_instruction
