"""What the compiler needs and the maths should not see: barriers, layouts, fast forms and version switches."""
