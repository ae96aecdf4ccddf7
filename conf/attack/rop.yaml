# The last aggregate, pushed sideways. Options: z, angle, memory, relocation.
name: rop
