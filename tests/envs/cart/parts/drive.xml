<mujoco>
  <actuator>
    <motor joint="rail" ctrlrange="-2 6"/>
    <motor joint="arm" gear="3"/>
  </actuator>
</mujoco>
