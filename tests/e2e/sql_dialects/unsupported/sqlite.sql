WITH RECURSIVE b AS (SELECT x + 1 AS y FROM a), a AS (SELECT id AS x FROM orders) SELECT * FROM b
WITH b AS (SELECT * FROM a), a AS (SELECT id FROM orders) SELECT * FROM b
SELECT "total" AS label, "Grand total" AS other FROM orders
SELECT 0X1F
SELECT customer_id ISNULL | 2 AS n FROM orders
SELECT customer_id NOTNULL << 2 AS n FROM orders
SELECT date 'day' FROM "Odd Table"
