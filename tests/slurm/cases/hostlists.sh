scontrol show hostnames 'gpu[08-11],login,r[1-2]n[1,3]'
scontrol show hostname n1
scontrol show hostlist a1,a2,a4,b09,b10,c
scontrol show hostlistsorted n10,n9,n2
