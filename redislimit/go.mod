module github.com/atomicbucket/atomicbucket/redislimit

go 1.27.0

require (
	github.com/atomicbucket/atomicbucket v0.1.0
	github.com/puzpuzpuz/xsync/v4 v4.6.0
	github.com/redis/rueidis v1.0.80
	github.com/stretchr/testify v1.12.1
	go.uber.org/goleak v1.3.0
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/puzpuzpuz/xsync/v3 v3.5.1 // indirect
	go.yaml.in/yaml/v3 v3.0.6 // indirect
	golang.org/x/sys v0.51.0 // indirect
)
