# A little is enough. Option: z.
name: alie
