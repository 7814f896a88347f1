"""The benchmark of PEARL (Rakelly et al. 2019). No policy observes its task."""
