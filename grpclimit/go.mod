module github.com/atomicbucket/atomicbucket/grpclimit

go 1.26

require github.com/atomicbucket/atomicbucket v0.1.0
