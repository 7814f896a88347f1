<!-- A caterpillar of three segments. Two servos bend it. -->
<mujoco model="caterpillar">
  <compiler angle="radian"/>
  <option timestep="0.01" integrator="implicitfast"/>
  <default>
    <joint axis="0 1 0"/>
    <geom type="capsule" size="0.04" density="600" rgba="0.45 0.75 0.25 1" conaffinity="0"/>
    <position kp="6" kv="0.3" ctrlrange="-1.2 1.2"/>
  </default>
  <asset>
    <texture name="tiles" type="2d" builtin="checker" width="64" height="64"
             rgb1="0.85 0.85 0.8" rgb2="0.55 0.6 0.6"/>
    <material name="tiles" texture="tiles" texuniform="true" texrepeat="3 3"/>
  </asset>
  <worldbody>
    <light directional="true" dir="0 0.3 -1"/>
    <geom type="plane" size="50 50 1" material="tiles" rgba="1 1 1 1" conaffinity="1"/>
    <body name="middle" pos="0 0 0.04">
      <camera name="track" mode="trackcom" pos="0 -1.4 0.7" xyaxes="1 0 0 0 1 2"/>
      <joint name="x" type="slide" axis="1 0 0"/>
      <joint name="height" type="slide" axis="0 0 1"/>
      <joint name="tilt"/>
      <geom fromto="-0.12 0 0 0.12 0 0"/>
      <body name="head" pos="0.12 0 0">
        <joint name="neck" armature="0.01"/>
        <geom fromto="0 0 0 0.24 0 0" rgba="0.9 0.5 0.2 1"/>
      </body>
      <body name="tail" pos="-0.12 0 0">
        <joint name="hip" armature="0.01"/>
        <geom fromto="0 0 0 -0.24 0 0"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="neck"/>
    <position joint="hip"/>
  </actuator>
</mujoco>
