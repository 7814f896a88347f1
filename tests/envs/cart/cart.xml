<mujoco>
  <compiler angle="radian" meshdir="parts"/>
  <option timestep="0.01"/>
  <asset><mesh file="wedge.obj"/></asset>
  <worldbody>
    <body>
      <joint name="rail" type="slide" axis="1 0 0" damping="1"/>
      <geom type="mesh" mesh="wedge" contype="0" conaffinity="0"/>
      <body pos="0 0.1 0">
        <joint name="arm" axis="0 1 0" damping="0.1"/>
        <geom type="capsule" size="0.02" fromto="0 0 0 0.3 0 0"/>
      </body>
    </body>
  </worldbody>
  <include file="parts/drive.xml"/>
  <sensor><jointvel joint="arm"/></sensor>
  <keyframe><key qpos="0.5 -0.2"/></keyframe>
</mujoco>
