module github.com/atomicbucket/atomicbucket/promlimit

go 1.26

require github.com/atomicbucket/atomicbucket v0.1.0
