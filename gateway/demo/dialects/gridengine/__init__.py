from gateway.demo.dialects.gridengine.dialect import GridEngineDialect

DIALECT = GridEngineDialect
